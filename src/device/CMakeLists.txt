isotrain_module(device)
