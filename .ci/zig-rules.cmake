# Zig's linker crashes on -bundle, which CMake passes for a macOS module. Python loads a shared library as well.
string(REPLACE -bundle -shared CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS "${CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS}")
