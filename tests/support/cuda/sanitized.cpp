// One launch in a process of its own, which is what a sanitizer needs.
//
//     sanitized LIBRARY ENTRY X Y THREADS SHARED COOPERATIVE SAMPLED ARGUMENT...
//
// An argument is an integer, or @BYTES for an array, which comes from stdin and goes back on stdout.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

extern "C" bool launch(void* entry, const long long* shape, const long long* words);

int main(int count, char** texts) {
    void* entry = dlsym(dlopen(texts[1], RTLD_NOW), texts[2]);
    std::vector<long long> words;
    std::vector<std::vector<char>> arrays;
    for (int i = 3; i < count; ++i) {
        if (texts[i][0] == '@') {
            std::vector<char>& array = arrays.emplace_back(atoll(texts[i] + 1));
            if (fread(array.data(), 1, array.size(), stdin) != array.size()) return 1;
            words.push_back((long long)array.data());
        } else {
            words.push_back(atoll(texts[i]));
        }
    }
    if (!launch(entry, &words[0], &words[6])) {
        fputs("deadlock\n", stderr);
        return 1;
    }
    for (std::vector<char>& array : arrays) fwrite(array.data(), 1, array.size(), stdout);
}
