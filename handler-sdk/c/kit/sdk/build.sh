#!/bin/sh
# Builds a handler that is written in C.
#
#   sh build.sh ENTRY OUT TOOLS
#
# The toolchain must already be installed. TOOLS is only a cache for the compiled SDK.
set -eu

[ $# = 3 ] || {
  echo "usage: sh build.sh ENTRY OUT TOOLS" >&2
  exit 2
}
entry=$1 out=$2 tools=$3
sdk=$(CDPATH='' cd "$(dirname "$0")" && pwd)
folder=$(dirname "$entry")

mkdir -p "$tools"
work=$(mktemp -d "$tools/build.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

missing_toolchain() {
  cat >&2 <<END
$1
A handler in C needs clang, lld, wasi-libc and the compiler's builtins for wasm32.
  On Debian or Ubuntu:  sudo apt-get install clang lld wasi-libc libclang-rt-dev-wasm32
  Elsewhere:            unpack a release of https://github.com/WebAssembly/wasi-sdk
                        and set WASI_SDK_PATH to its folder
END
  exit 1
}

cc() {
  "$clang" --target="$target" ${sysroot:+"--sysroot=$sysroot"} "$@"
}

# Sets `clang`, `sysroot` and `target`.
find_toolchain() {
  if [ -n "${WASI_SDK_PATH:-}" ]; then
    clang=$WASI_SDK_PATH/bin/clang sysroot=$WASI_SDK_PATH/share/wasi-sysroot
    [ -x "$clang" ] || missing_toolchain "WASI_SDK_PATH is set, but there is no $clang."
  else
    clang=clang sysroot=
    command -v clang >/dev/null || missing_toolchain "There is no clang on the PATH."
  fi
  echo '#include <stdio.h>' >"$work/probe.c"
  # Older toolchains call the target wasm32-wasi.
  for target in wasm32-wasip1 wasm32-wasi; do
    cc -mexec-model=reactor "$work/probe.c" -o "$work/probe.wasm" 2>"$work/why" && return
  done
  missing_toolchain "$clang cannot build for WASI: $(head -n 1 "$work/why")"
}

compile() {
  cc -c -std=gnu17 -O2 -Wall -Wextra -I"$sdk/include" "$@"
}

# Sets `library` to a folder of the SDK's object files, cached by SDK and compiler version.
compile_sdk() {
  key=$({
    cc --version
    cat "$sdk/build.sh" "$sdk"/include/* "$sdk"/src/* "$sdk/wit/handler.wit"
  } | cksum | tr ' ' -)
  library=$tools/sdk-$key/objects
  [ ! -d "$library" ] || return 0
  echo "Compiling the C SDK, once" >&2
  mkdir -p "$work/objects" "$tools/sdk-$key"
  for source in "$sdk"/src/*.c; do
    compile -I"$sdk" -fmacro-prefix-map="$sdk/src=outbound" "$source" \
      -o "$work/objects/$(basename "$source").o"
  done
  # The rename is atomic. If a concurrent build finished first, its objects are used.
  mv "$work/objects" "$tools/sdk-$key/" 2>/dev/null || [ -d "$library" ]
}

# Inlining is off so that backtraces are complete. NULL checks are on because address 0 is valid in
# Wasm.
compile_handler() {
  count=0
  for source; do
    count=$((count + 1))
    compile -fno-inline-functions -fsanitize=null -fsanitize-trap=null \
      -Werror=unused-result -Werror=return-type -Werror=format -Werror=int-conversion \
      -Werror=implicit-function-declaration -Werror=incompatible-pointer-types \
      -fmacro-prefix-map="$folder/=" -MMD -MT object -MF "$work/$count.d" \
      -x c "$source" -o "$work/$count.o"
  done
}

# The stack comes first in memory, so that an overflow traps. The default printf reports `%Lf` as an
# error on standard error, which would make every handler import WASI.
link() {
  cc -mexec-model=reactor -Wl,--stack-first,-z,stack-size=262144,--strip-debug,--fatal-warnings \
    "$work"/*.o "$library"/*.o -lc-printscan-long-double -o "$work/handler.wasm" 2>"$work/why" && return
  if grep -q 'undefined symbol: ob_handle$' "$work/why"; then
    echo "$entry: error: define ob_error *ob_handle(ob_request *, const ob_context *)" >&2
  else
    name_sources "$@" <"$work/why" | grep -v 'linker command failed' >&2
  fi
  exit 1
}

# Replaces object file names with source file names in the linker's errors.
name_sources() {
  work=$work awk '
    BEGIN { for (i = 1; i < ARGC; i++) name[ENVIRON["work"] "/" i ".o"] = ARGV[i]; ARGC = 1 }
    {
      for (object in name)
        if (at = index($0, object))
          $0 = substr($0, 1, at - 1) name[object] substr($0, at + length(object))
      print
    }' "$@"
}

# Lists the user's source files, from the compiler's make-style dependency files.
list_inputs() {
  sdk=$sdk awk '{
    sub(/^object:/, ""); sub(/ \\$/, ""); gsub(/\\ /, "\001"); gsub(/\\#/, "#"); gsub(/\$\$/, "$")
    for (i = 1; i <= NF; i++) {
      path = $i
      gsub(/\001/, " ", path)
      if (index(path, ENVIRON["sdk"] "/") != 1 && !seen[path]++) print path
    }
  }' "$work"/*.d
}

set -- "$entry"
[ "$(basename "$entry")" != handler.c ] || set -- "$folder"/*.c

find_toolchain
compile_handler "$@"
compile_sdk
link "$@"
list_inputs >"$out.inputs"
cat "$work/handler.wasm" >"$out"
