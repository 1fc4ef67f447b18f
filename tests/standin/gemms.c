// Asks rocBLAS for seeded GEMM problems, and prints each with its outcome. The stand-in runtime prints the launches.
//
//     gemms COUNT [KIND...]
//
// A KIND, such as HHS_NT, names the input, output and compute types and the two transposes. The default is all of them.
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { F16 = 150, F32 = 151, F64 = 152, C32 = 154, C64 = 155, I8 = 160, I32 = 162, BF16 = 168 };
enum { NO_TRANSPOSE = 111, MAX_KINDS = 256 };

static const struct Types {
    const char* name;
    int input, output, compute;
} types[] = {
    {"SSS", F32, F32, F32},   {"DDD", F64, F64, F64},  {"HHH", F16, F16, F16}, {"HHS", F16, F16, F32},
    {"HSS", F16, F32, F32},   {"BBS", BF16, BF16, F32}, {"BSS", BF16, F32, F32}, {"CCC", C32, C32, C32},
    {"ZZZ", C64, C64, C64},   {"III", I8, I32, I32},
};
static const char transposes[] = "NTC";

struct Kind {
    const struct Types* types;
    int a, b;
};

// rocblas_gemm_strided_batched_ex, and rocblas_gemm_batched_ex, which takes lists of pointers instead of strides.
typedef int Strided(void*, int, int, int, int, int, const void*, void*, int, int, int64_t, void*, int, int, int64_t,
                    const void*, void*, int, int, int64_t, void*, int, int, int64_t, int, int, int, int32_t, uint32_t);
typedef int Listed(void*, int, int, int, int, int, const void*, void*, int, int, void*, int, int, const void*, void*,
                   int, int, void*, int, int, int, int, int, int32_t, uint32_t);

static uint64_t seed = 1;

static int below(int limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int)((seed >> 33) % (uint64_t)limit);
}

// From 2 to about 8,000, small ones as often as large ones. Half are multiples of 16, as tuned sizes are.
static int size(void) {
    const int any = (int)exp2(1 + below(12000) / 1000.0);
    return below(2) ? any : (any + 15) / 16 * 16;
}

union Scalar {
    uint16_t half;
    int32_t integer;
    float singles[2];
    double doubles[2];
};

static union Scalar scalar(int type, int value) {
    union Scalar result = {.doubles = {0, 0}};
    if (type == F16) result.half = (const uint16_t[]){0, 0x3c00, 0x4000}[value];
    else if (type == I32) result.integer = value;
    else if (type == F32 || type == C32) result.singles[0] = (float)value;
    else result.doubles[0] = value;
    return result;
}

static void* symbol(void* library, const char* name) {
    void* const address = library ? dlsym(library, name) : NULL;
    if (address) return address;
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
}

static int choose_kinds(struct Kind* kinds, char** names) {
    int count = 0;
    for (const struct Types* t = types; t < types + sizeof types / sizeof *types; ++t) {
        const int variants = t->input == C32 || t->input == C64 ? 3 : 2;
        for (int pair = 0; pair < variants * variants; ++pair) {
            char name[16];
            snprintf(name, sizeof name, "%s_%c%c", t->name, transposes[pair / variants], transposes[pair % variants]);
            int wanted = !*names;
            for (char** given = names; *given; ++given) wanted |= !strcmp(*given, name);
            if (wanted) kinds[count++] = (struct Kind){t, pair / variants, pair % variants};
        }
    }
    return count;
}

int main(int argc, char** argv) {
    struct Kind kinds[MAX_KINDS];
    const int kind_count = argc > 1 ? choose_kinds(kinds, argv + 2) : 0;
    if (!kind_count) return fputs("usage: gemms COUNT [KIND...]\n", stderr), 2;

    void* const rocblas = dlopen("librocblas.so.0", RTLD_LAZY);
    int (*const allocate)(void**, size_t) = symbol(rocblas, "hipMalloc");
    int (*const create_handle)(void**) = symbol(rocblas, "rocblas_create_handle");
    Strided* const strided = symbol(rocblas, "rocblas_gemm_strided_batched_ex");
    Listed* const listed = symbol(rocblas, "rocblas_gemm_batched_ex");
    // No kernel runs, so nothing reads the matrices.
    void *handle, *a, *b, *c;
    if (create_handle(&handle) || allocate(&a, 4096) || allocate(&b, 4096) || allocate(&c, 4096)) return 1;

    for (int left = atoi(argv[1]); left > 0; --left) {
        const struct Kind kind = kinds[below(kind_count)];
        const struct Types* const t = kind.types;
        const int m = size(), n = size(), k = size(), batches = below(2) ? 1 : 2 + below(6), is_listed = !below(4);
        const union Scalar alpha = scalar(t->compute, 1 + below(2)), beta = scalar(t->compute, below(3));
        const int lda = kind.a ? k : m, ldb = kind.b ? n : k, op_a = NO_TRANSPOSE + kind.a, op_b = NO_TRANSPOSE + kind.b;
        printf("problem %s_%c%c %dx%dx%d, %d %s\n", t->name, transposes[kind.a], transposes[kind.b], m, n, k, batches,
               is_listed ? "listed" : "strided");
        fflush(stdout);
        const int64_t mk = (int64_t)m * k, nk = (int64_t)n * k, mn = (int64_t)m * n;
        const int status =
            is_listed ? listed(handle, op_a, op_b, m, n, k, &alpha, a, t->input, lda, b, t->input, ldb, &beta, c,
                               t->output, m, c, t->output, m, batches, t->compute, 0, 0, 0)
                      : strided(handle, op_a, op_b, m, n, k, &alpha, a, t->input, lda, mk, b, t->input, ldb, nk, &beta,
                                c, t->output, m, mn, c, t->output, m, mn, batches, t->compute, 0, 0, 0);
        printf("status %d\n", status);
    }
    return 0;
}
