isotrain_module(optim)
