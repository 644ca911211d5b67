#include "products.h"

/* Whether any element is one that the next step must not be given. */
STEP int $function(const struct check *check, const $x *x) {
    for (int32_t i = 0; i < check->count; i++)
        if ($fails) return 1;
    return 0;
}
