// Has this thread's arithmetic read and write denormals as zero, or stop doing so.
extern "C" void flush_denormals(bool on) {
#ifdef __aarch64__
    const unsigned flags = 1 << 24, rest = __builtin_aarch64_get_fpcr() & ~flags;
    __builtin_aarch64_set_fpcr(on ? rest | flags : rest);
#else
    const unsigned flags = 1 << 15 | 1 << 6, rest = __builtin_ia32_stmxcsr() & ~flags;
    __builtin_ia32_ldmxcsr(on ? rest | flags : rest);
#endif
}
