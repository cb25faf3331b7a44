# shellcheck shell=sh
# A secret is readable by any user: its volume is mounted only in the containers that need it.
umask 022

# write FILE COMMAND...: FILE becomes what COMMAND prints, whole or not at all.
write() {
    file=$1
    shift
    "$@" >"$file.new" && [ -s "$file.new" ] && sync "$file.new" && mv "$file.new" "$file"
}

# keep FILE COMMAND...: the same, unless FILE exists.
keep() {
    [ -s "$1" ] || write "$@"
}
