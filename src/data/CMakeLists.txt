isotrain_module(data PACKAGES libjpeg libpng libexif zlib libxxhash LIBRARIES Threads::Threads m)
