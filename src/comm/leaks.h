/* Keeps LeakSanitizer on our own code: MPI holds memory past its end. Without the sanitizer these do
 * nothing. */
#ifndef ISO_COMM_LEAKS_H
#define ISO_COMM_LEAKS_H

#if defined(__SANITIZE_ADDRESS__)
#define ISO_CHECKS_LEAKS
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ISO_CHECKS_LEAKS
#endif
#endif

#ifdef ISO_CHECKS_LEAKS
#include <dlfcn.h>
#include <link.h>
#include <sanitizer/lsan_interface.h>

/* For what the calling thread allocates in between. */
static inline void ignore_leaks(void) {
    __lsan_disable();
}

static inline void heed_leaks(void) {
    __lsan_enable();
}

/* What MPI's own threads allocate is suppressed by library (transport.c), so each must keep its name. */
static inline void keep_libraries_loaded(void) {
    struct link_map *library = NULL;
    dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &library);
    for (; library; library = library->l_next)
        dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
#else
static inline void ignore_leaks(void) {
}

static inline void heed_leaks(void) {
}

static inline void keep_libraries_loaded(void) {
}
#endif

#endif
