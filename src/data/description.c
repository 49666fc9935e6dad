/* How a model's inputs are made, as its file records it. */
#include "core/memory.h"
#include "data/settings.h"

enum {
    VERSION = 1
};

static iso_node *list_classes(const iso_data_info *info) {
    iso_node *list = iso_node_create(ISO_NODE_LIST);
    for (int i = 0; list && i < info->classes; i++) {
        if (iso_node_append(list, iso_node_text(info->class_names[i]), NULL) != ISO_OK) {
            iso_node_destroy(list);
            return NULL;
        }
    }
    return list;
}

iso_node *iso_data_describe(const iso_data *data) {
    iso_node *map = iso_node_create(ISO_NODE_MAP);
    const iso_sample_shape *input = &data->info.input;
    if (map && iso_node_set(map, "version", iso_node_scalar("%d", VERSION), NULL) == ISO_OK &&
        iso_node_set(map, "target", iso_node_scalar("%s", iso_target_names[data->target]), NULL) == ISO_OK &&
        iso_node_set(map, "height", iso_node_scalar("%d", input->height), NULL) == ISO_OK &&
        iso_node_set(map, "width", iso_node_scalar("%d", input->width), NULL) == ISO_OK &&
        iso_node_set(map, "channels", iso_node_scalar("%d", input->channels), NULL) == ISO_OK &&
        iso_node_set(map, "classes", list_classes(&data->info), NULL) == ISO_OK &&
        iso_node_set(map, "transforms", iso_node_copy(data->evaluation_list), NULL) == ISO_OK)
        return map;
    iso_node_destroy(map);
    return NULL;
}

typedef struct {
    iso_description description;
    int version;
    iso_node *classes;
} keys;

static const iso_option table[] = {
    {"version", ISO_OPTION_INT, offsetof(keys, version), NULL, 1, VERSION, NULL},
    {"target", ISO_OPTION_CHOICE, offsetof(keys, description.target), NULL, 0, 0, iso_target_names},
    {"height", ISO_OPTION_INT, offsetof(keys, description.size[0]), NULL, 1, ISO_IMAGE_MAX_PIXELS, NULL},
    {"width", ISO_OPTION_INT, offsetof(keys, description.size[1]), NULL, 1, ISO_IMAGE_MAX_PIXELS, NULL},
    {"channels", ISO_OPTION_INT, offsetof(keys, description.channels), NULL, 1, 3, NULL},
    {"classes", ISO_OPTION_NODE, offsetof(keys, classes), "[]", 0, 0, NULL},
    {"transforms", ISO_OPTION_NODE, offsetof(keys, description.transforms), "[]", 0, 0, NULL},
    {0},
};

iso_status iso_description_read(iso_node *node, iso_description *description, iso_error *error) {
    keys read = {0};
    iso_status status = iso_options_read(table, "the model's data", node, &read, error);
    if (status != ISO_OK)
        return status;
    *description = read.description;
    bool sound = description->channels != 2 && description->transforms->kind == ISO_NODE_LIST &&
                 read.classes->kind == ISO_NODE_LIST;
    for (size_t i = 0; sound && i < read.classes->count; i++)
        sound = read.classes->children[i]->kind == ISO_NODE_SCALAR;
    if (!sound)
        return iso_fail(error, ISO_ERROR_DATA, "the model's description of its data is damaged");
    description->classes = (int)read.classes->count;
    description->class_names = iso_allocate(description->classes, sizeof(char *));
    if (!description->class_names)
        return iso_fail_memory(error);
    for (int i = 0; i < description->classes; i++)
        description->class_names[i] = read.classes->children[i]->text;
    return ISO_OK;
}
