#!/bin/sh
# Installs Debian packages, as root, for their programs alone: no service starts, now or at the next boot.
set -u
export DEBIAN_FRONTEND=noninteractive

# Debian starts a new service unless this file forbids it. An administrator's own policy is left to decide.
policy=/usr/sbin/policy-rc.d
if [ ! -e "$policy" ]; then
    trap 'rm -f "$policy"' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
fi

apt-get update -qq

# One at a time, so that a package this release lacks does not hold back the others.
status=0
for package in "$@"; do
    # Too old, then. It may be a service that someone relies on, so it is not ours to upgrade or disable.
    if dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then
        echo "$package is installed already, but is not usable." >&2
        status=1
    elif ! apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$package"; then
        status=1
    elif systemctl -q is-enabled "$package.service" 2>/dev/null; then
        systemctl disable "$package.service"
    fi
done
exit $status
