// One recurrent layer and a read-out, through RTNeural's compile-time API. MODELS lists MODEL(kind, units) for each.
#include <RTNeural/RTNeural.h>

#define MODEL(KIND, UNITS)                                                                                    \
    static RTNeural::ModelT<float, 1, 1, RTNeural::KIND##LayerT<float, 1, UNITS>,                             \
                            RTNeural::DenseT<float, UNITS, 1>> KIND##UNITS;                                   \
    extern "C" void KIND##UNITS##_load(const char *state_dict) {                                              \
        const auto weights = nlohmann::json::parse(state_dict);                                               \
        RTNeural::torch_helpers::load##KIND<float>(weights, "cell.", KIND##UNITS.get<0>());                   \
        RTNeural::torch_helpers::loadDense<float>(weights, "out.", KIND##UNITS.get<1>());                     \
        KIND##UNITS.reset();                                                                                  \
    }                                                                                                         \
    extern "C" __attribute__((flatten)) void KIND##UNITS##_play(const float *x, float *y, long samples) {     \
        for (long t = 0; t < samples; t++) y[t] = KIND##UNITS.forward(x + t);                                 \
    }

MODELS
