#include "data/dataset.h"

#include <stdlib.h>

typedef struct {
    iso_dataset base;
    iso_dataset *parent;
    int64_t *indexes;
} subset_view;

static iso_status read_sample(const iso_dataset *base, int64_t index, size_t most_bytes, iso_scratch *scratch,
                              iso_record *record, iso_error *error) {
    const subset_view *self = (const subset_view *)base;
    return self->parent->methods->read(self->parent, self->indexes[index], most_bytes, scratch, record,
                                       error);
}

static int32_t label_sample(const iso_dataset *base, int64_t index) {
    const subset_view *self = (const subset_view *)base;
    return self->parent->methods->label(self->parent, self->indexes[index]);
}

static void name_sample(const iso_dataset *base, int64_t index, bool whole_path, char *name, size_t size) {
    const subset_view *self = (const subset_view *)base;
    self->parent->methods->name(self->parent, self->indexes[index], whole_path, name, size);
}

static iso_status read_label(const iso_dataset *base, int64_t index, int32_t *label, iso_error *error) {
    const subset_view *self = (const subset_view *)base;
    return iso_dataset_read_label(self->parent, self->indexes[index], label, error);
}

static void read_ahead(const iso_dataset *base, int64_t index) {
    const subset_view *self = (const subset_view *)base;
    iso_dataset_read_ahead(self->parent, self->indexes[index]);
}

static void clear(iso_dataset *base) {
    subset_view *self = (subset_view *)base;
    iso_dataset_release(self->parent);
    free(self->indexes);
}

iso_status iso_view_subset(iso_dataset *parent, int64_t *indexes, int64_t count, iso_dataset **subset,
                           iso_error *error) {
    static const iso_dataset_methods methods = {read_sample, label_sample, name_sample, clear};
    subset_view *self = iso_dataset_create(&methods, sizeof *self);
    if (!self) {
        free(indexes);
        return iso_fail_memory(error);
    }
    self->parent = iso_dataset_retain(parent);
    self->indexes = indexes;
    self->base.count = count;
    static const iso_storage_methods storage = {.read_label = read_label, .read_ahead = read_ahead};
    self->base.storage = &storage;
    self->base.shard_samples = parent->shard_samples;
    iso_status status = ISO_OK;
    for (int i = 0; i < parent->classes && status == ISO_OK; i++)
        status = iso_dataset_add_class(&self->base, parent->class_names[i], error);
    if (status == ISO_OK)
        *subset = &self->base;
    else
        iso_dataset_release(&self->base);
    return status;
}
