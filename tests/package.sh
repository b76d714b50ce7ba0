#!/bin/sh
# Usage: package.sh PACKAGE SCRATCH-ROOT IMAGE, beside an engine. Installs, uses and purges the Debian package.
set -eu
root=$2
mkdir -p "$root/var/lib/dpkg/updates" "$root/var/lib/dpkg/info"
touch "$root/var/lib/dpkg/status"
in_root() { dpkg --root="$root" --log=/dev/null --force-script-chrootless --force-depends "$@" 2>&1; }

in_root --install "$1" | grep "systemctl enable"
test "$(readlink "$root/var/lib/berth/berth.toml")" = /etc/berth/berth.toml
for page in berth berth-worker-provision; do gzip -dc "$root/usr/share/man/man1/$page.1.gz" | grep -c '^\.SH OPTIONS'; done
bash -n "$root/usr/share/bash-completion/completions/berth"

export BERTH_HOME="$root/home"
mkdir "$BERTH_HOME"
cp "$root/etc/berth/berth.toml" "$BERTH_HOME"
sed "s|image: .*|image: $3|" "$root/usr/share/doc/berth/hello.yaml" | "$root/usr/bin/berth" run -

in_root --purge berth | grep "data stays"
test ! -e "$root/usr/bin/berth"
test -d "$root/var/lib/berth"
