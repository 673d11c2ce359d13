# llama-cpp-python forces llama.cpp's "common" library on, though it only serves the
# command-line tools. A plain variable outranks that cache entry and halves the build.
set(LLAMA_BUILD_COMMON OFF)
