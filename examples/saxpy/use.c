/* cc use.c -Ibuild/saxpy -I$ROCM_PATH/include -Lbuild/saxpy -L$ROCM_PATH/lib -lsaxpy -lamdhip64 -o use */
#include <stdio.h>

#include "saxpy.h"

int main(void) {
    for (size_t i = 0; i < saxpy_count(); ++i)
        if (saxpy_is_available(saxpy_at(i))) puts(saxpy_at(i)->name);

    size_t n = 1 << 20;
    float a = 2;
    void *x, *y;
    if (hipMalloc(&x, n * sizeof a) != hipSuccess || hipMalloc(&y, n * sizeof a) != hipSuccess) return 1;

    const saxpy_variant* variant = saxpy_find(256, 4);
    void* arguments[] = {&n, &a, &x, &y};
    if (!variant || saxpy_launch(variant, (dim3){n / variant->tile, 1, 1}, (dim3){variant->block, 1, 1}, arguments, 0, NULL)) {
        fprintf(stderr, "%s\n", saxpy_error());
        return 1;
    }
    return hipDeviceSynchronize() != hipSuccess;
}
