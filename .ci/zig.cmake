# Cross-compiles with Zig's clang, libc++ and system headers. The environment gives ZIG, the program, and ZIG_TARGET.
set(CMAKE_CXX_COMPILER "$ENV{ZIG}" c++ -target "$ENV{ZIG_TARGET}")
foreach(step CREATE APPEND)
  set(CMAKE_CXX_ARCHIVE_${step} "\"$ENV{ZIG}\" ar qs <TARGET> <OBJECTS>")
endforeach()
set(CMAKE_CXX_ARCHIVE_FINISH "")
set(CMAKE_USER_MAKE_RULES_OVERRIDE_CXX "${CMAKE_CURRENT_LIST_DIR}/zig-rules.cmake")
