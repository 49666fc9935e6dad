isotrain_module(train PACKAGES libxxhash)
