// Calls the generated C as an audio host would, from another translation unit. MODELS lists MODEL(name) for each.
#define MODEL(NAME)                                                                                     \
    static NAME##_state NAME##_voice;                                                                   \
    void NAME##_start(void) { NAME##_reset(&NAME##_trained, &NAME##_voice, 0); }                        \
    void NAME##_play(const float *x, float *y, long samples, long block) {                              \
        for (long t = 0; t < samples; t += block)                                                       \
            NAME##_run(&NAME##_trained, &NAME##_voice, &(NAME##_inputs){x + t}, &(NAME##_outputs){y + t}, block); \
    }

MODELS
