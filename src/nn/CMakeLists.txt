isotrain_module(nn PACKAGES jansson libxxhash LIBRARIES m)
