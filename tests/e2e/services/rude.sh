# One connection of an HTTP service that closes and answers at awkward moments. `read` takes one byte at a time, so
# a body stays unread unless a case asks for it. Each request that it acts on is a line in /tmp/seen.

reply() {
    printf 'HTTP/1.1 %s\r\nContent-Length: %s\r\n\r\n%s' "$1" "${#2}" "$2"
}

read -r method path _ || exit
length=0
while read -r name value && [ ${#name} -gt 1 ]; do
    case $name in [Cc]ontent-[Ll]ength:) length=${value%?} ;; esac
done
echo "$method $path" >> /tmp/seen

case $path in
/idle)
    # It keeps the connection, and its idle limit runs out just as the next request arrives.
    reply '200 OK' "$(dd bs=1 count="$length" 2> /dev/null)"
    read -r _
    ;;
/die) ;;
/refuse) reply '413 Content Too Large' 'too large' ;;
/refuse-and-stall)
    reply '413 Content Too Large' 'too large'
    sleep 600
    ;;
/refuse-unframed) printf 'HTTP/1.0 413 Content Too Large\r\n\r\ntoo large' ;;
/accept-first)
    reply '202 Accepted' ''
    echo "read $(head -c "$length" | wc -c)" >> /tmp/seen
    ;;
/keep)
    # It takes a second request on this connection, acts on it, and dies.
    reply '200 OK' ''
    read -r method path _ && echo "$method $path" >> /tmp/seen
    ;;
/seen) reply '200 OK' "$(cat /tmp/seen)" ;;
esac
