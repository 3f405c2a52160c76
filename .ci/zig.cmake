# Cross-compiles with Zig's clang, libc++ and system headers. The environment gives ZIG, the program, and ZIG_TARGET.
set(CMAKE_CXX_COMPILER "$ENV{ZIG}" c++ -target "$ENV{ZIG_TARGET}")
foreach(step CREATE APPEND)
  set(CMAKE_CXX_ARCHIVE_${step} "\"$ENV{ZIG}\" ar qs <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_CXX_ARCHIVE_FINISH "")
# Zig's linker crashes on -bundle, which CMake passes for a macOS module. Python loads a shared library as well.
if(CMAKE_SYSTEM_NAME STREQUAL "Darwin")
  set(CMAKE_CXX_CREATE_SHARED_MODULE "<CMAKE_CXX_COMPILER> -shared <LINK_FLAGS> -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
endif()
