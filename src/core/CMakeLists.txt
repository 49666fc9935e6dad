isotrain_module(core PACKAGES yaml-0.1 jansson libxxhash LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})
