isotrain_module(report PACKAGES jansson)
