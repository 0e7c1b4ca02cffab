// Plays a plucked string through the trained model, in blocks as an audio host would, and turns the drive up half way.
// Prints each sample's drive, input and output.
#include <math.h>
#include <stdio.h>

#include "pedal_stream.h"

enum { RATE = 48000, BLOCK = 64, BLOCKS = 80 };

static float pluck(long sample) {
    const double time = (double)sample / RATE, phase = 2 * 3.141592653589793 * 110 * time;
    return (float)(exp(-6 * time) * (0.6 * sin(phase) + 0.25 * sin(2 * phase) + 0.1 * sin(5 * phase)));
}

int main(void) {
    pedal_state state;
    pedal_reset(&pedal_trained, &state, NULL);
    for (long block = 0; block < BLOCKS; block++) {
        const float drive = block < BLOCKS / 2 ? 0.1f : 0.9f;
        float in[BLOCK], out[BLOCK];
        for (int i = 0; i < BLOCK; i++) in[i] = pluck(block * BLOCK + i);
        pedal_run(&pedal_trained, &state, &(pedal_inputs){.x = in, .drive = &drive}, &(pedal_outputs){.y = out}, BLOCK);
        for (int i = 0; i < BLOCK; i++) printf("%.9g %.9g %.9g\n", drive, in[i], out[i]);
    }
    return 0;
}
