# shellcheck shell=bash disable=SC2034
# Where `install` keeps what Debian does not have.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/outbox-tests
# Root runs PostgreSQL as `nobody`, who cannot enter root's home.
if ((EUID == 0)); then cache=/var/cache/outbox-tests; fi
