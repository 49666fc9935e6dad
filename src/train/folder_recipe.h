/* The recipe for a bare folder: a classifier chosen from what the folder holds. */
#ifndef ISO_TRAIN_FOLDER_RECIPE_H
#define ISO_TRAIN_FOLDER_RECIPE_H

#include "core/node.h"

/* The same files give the same recipe, on any machine. The caller destroys `*root`, after a failure too. */
iso_status iso_folder_recipe(const char *path, iso_node **root, iso_error *error);

#endif
