# A trainer whose checkpoint checks itself: it is $BYTES long, and each line is the number of its step.
# It takes a step when /tmp/step appears, and a last one on SIGTERM or when /tmp/finish appears.
set -e

weights() { yes "$(printf %1023d "$step")" | head -c "$BYTES"; }

take_step() {
    step=$((step + 1))
    weights > /tmp/next
    mv /tmp/next /out/checkpoint
    echo "saved $step"
}

# For as long as /tmp/linger is there, the trainer is slow to stop.
finish() {
    trap '' TERM
    echo finishing
    while [ -e /tmp/linger ]; do sleep 0.05; done
    take_step
    exit
}

step=0
if [ -e /last/checkpoint ]; then
    read -r step < /last/checkpoint
    [ "$(weights | md5sum)" = "$(md5sum < /last/checkpoint)" ]
fi
mkdir /out
trap finish TERM
echo "resumed at $step"
until [ -e /tmp/finish ]; do
    if rm /tmp/step 2> /dev/null; then take_step; fi
    sleep 0.05
done
finish
