// A stand-in for the HIP runtime, and the `main` of every set.
#include <stdio.h>

void** __hipRegisterFatBinary(void* binary) { return binary; }
void __hipUnregisterFatBinary(void* binary) {}
int __hipRegisterFunction(void* binary, void* stub, char* name) { return printf("registered %s\n", name) < 0; }
void __hipRegisterVar(void* binary, void* shadow, char* name) { printf("registered %s\n", name); }
int __hipPushCallConfiguration() { return 0; }
int __hipPopCallConfiguration() { return 0; }
int hipLaunchKernel() { return puts("launched") < 0; }

// These are weak so that one object serves every set, whichever of them it defines.
#define PROBE(letter) __attribute__((weak)) long probe_##letter(void) __asm__("_Z7probe_" #letter "v")
PROBE(a);
PROBE(b);
PROBE(c);

int main(void) {
  if (probe_a) printf("a: %ld\n", probe_a());
  if (probe_b) printf("b: %ld\n", probe_b());
  if (probe_c) printf("c: %ld\n", probe_c());
  return 0;
}
