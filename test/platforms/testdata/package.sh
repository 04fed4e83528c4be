#!/bin/sh
# usage: package.sh DEVICE...
# As root in Debian, in a folder with rxed's package, traffic.sh and the verifier: installs, uses and removes rxed.
set -eu
dpkg -i dist/*.deb
export PATH="$PATH:$PWD/bin" XDG_RUNTIME_DIR=/run
echo "page size $(getconf PAGESIZE)"
rxed version
rxed demo
rxed doctor
rxed serve --detach
sh traffic.sh "$@"
rxed stop
dpkg -r rxed
[ ! -e /usr/bin/rxed ]
echo 'package: done'
