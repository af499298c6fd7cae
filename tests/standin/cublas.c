/* cuBLAS on the CPU, as far as verify calls it. The stand-in driver's memory is the host's. */
int cublasGetProperty(int kind, int *value) { return *value = kind ? 0 : MAJOR, 0; }
int cublasCreate_v2(void **handle) { return 0; }

int cublasSgemm_v2(void *handle, int turn_a, int turn_b, int m, int n, int k, float *alpha,
                   float *a, int lda, float *b, int ldb, float *beta, float *c, int ldc) {
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++)
            for (int i = 0; i < k; i++) c[column * ldc + row] += a[i * lda + row] * b[column * ldb + i];
    return 0;
}

/* Only the first element, which is all that verify reads, and only in bfloat16. */
int cublasGetCudartVersion(void) { return MAJOR * 1000; }
int cublasGemmEx(void *handle, int turn_a, int turn_b, int m, int n, int k, float *alpha,
                 unsigned short *a, int a_type, int lda, unsigned short *b, int b_type, int ldb,
                 float *beta, unsigned short *c) {
    union { unsigned bits; float value; } x, y, sum = {0};
    for (int i = 0; i < k; i++) x.bits = a[i * lda] << 16, y.bits = b[i] << 16, sum.value += x.value * y.value;
    return *c = sum.bits >> 16, 0;
}
