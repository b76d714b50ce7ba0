#!/bin/sh
# Keeps what this release's users will have stored, in a new folder beside this script.
# Usage: cargo build && cargo xtask engine docker -- sh tests/released/make.sh VERSION
set -eu
repository=$PWD
out=$repository/tests/released/$1
berth=$repository/target/debug/berth
mkdir "$out"
cp -r wit "$out"
for name in container s3 http runpod; do
    mkdir -p "$out/plugins/$name"
    cp "plugins/dist/$name.wasm" "$out/plugins/$name/plugin.wasm"
    cp -r "plugins/$name/cases" "$out/plugins/$name"
done
# Every key of the sample, but for those that exclude another or name a file.
sed -E 's/^#([a-z[]|    "|\])/\1/; /^(token|nats|digest|ca-file) =/d; s/^enabled = true/enabled = false/' \
    packaging/berth.toml | sed -E 's/ +# .*//; /^# /d' | cat -s > "$out/berth.toml"

cd "$(mktemp -d)"
export BERTH_HOME="$PWD/home"
mkdir home served
printf heavy > served/weights
python3 -m http.server --bind 127.0.0.77 --directory served 8077 2> /dev/null &
server=$!
sleep 600 | PYTHONPATH=$repository/tests python3 -B -m clouds > clouds.json &
until [ -s clouds.json ] && curl -s --noproxy '*' 127.0.0.77:8077 > /dev/null; do sleep 0.1; done
cloud=$(python3 -c 'import json; print(json.load(open("clouds.json"))["runpod"])')
cp "$repository/tests/plugins/dist/listed.wasm" home
cat > home/berth.toml <<END
cache.max-age = "99y"
serve = { keep = "99y", slots = 1, ssh = false }
workers.poll-interval = "10ms"
plugins.listed = { source = "listed.wasm", grants.http = ["http://127.0.0.77:8077"] }
plugins.runpod = { settings.endpoint = "$cloud", grants.http = ["$cloud"] }
END
printf 'kept secret' | "$berth" secret set KEPT
"$berth" worker profile add small --image example.org/app:1 --cloud runpod --token-env TOKEN
RUNPOD_API_KEY=runpod-test-key "$berth" worker provision small --name rented --yes
"$berth" worker token rented > "$out/worker-token"

op() { printf '{"type": "container/run", "id": "%s", "results": {"n": "[0-9]+"}, "args": {"image": "local/busybox:1", "cmd": "%s"%s}}' "$@"; }
file='{"path": "weights", "url": "http://127.0.0.77:8077/weights", "size": 5, "sha256": "'$(sha256sum < served/weights | cut -c-64)'"}'
weights=', "resources": [{"type": "listed", "name": "weights", "target": "/data", "files": ['$file']}]'
echo "{\"ops\": [$(op done 'cat /data/weights' "$weights")]}" | "$berth" run -
"$berth" serve --listen 0 2> daemon.log &
daemon=$!
until grep -q ready daemon.log; do sleep 0.1; done
job=$(echo "{\"ops\": [$(op before 'echo 42' ''), $(op during 'echo holding; sleep 600' ''),
    $(op after 'echo %%ops.before.results.n%%; cat /data/weights' "$weights")]}" | "$berth" submit -)
echo "{\"ops\": [$(op queued 'echo my turn' '')]}" | "$berth" submit -
until "$berth" logs "$job" | grep -q holding; do sleep 0.1; done
kill -9 $daemon $server
wait $daemon || true
tar -czf "$out/home.tar.gz" --owner=0 --group=0 --exclude=compiled --exclude=daemon.sock --exclude=api-token home
