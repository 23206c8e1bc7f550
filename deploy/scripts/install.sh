#!/bin/sh
# Installs and starts this host's service, or updates it. With DESTDIR set, it only copies the files there.
set -eu
cd "$(dirname "$0")"
root=${DESTDIR:-}
unit=mlflow-iot-@ID@.service
own=$root/etc/mlflow-iot/@ID@

if [ -z "$root" ] && ! PATH=/usr/local/bin:/usr/bin command -v mlflow-iot >/dev/null; then
    echo "error: put mlflow-iot into /usr/local/bin first" >&2
    exit 1
fi
install -d "$root@WORK@"
install -d -m 700 "$own"
rm -rf "$own/pipeline" "$own/certificates"
cp -R pipeline "$own"
# The service's user reads these through mounts of its own.
chmod -R a+rX "$own/pipeline"
[ ! -d certificates ] || cp -R certificates "$own"
install -m 600 environment "$own"
install -D -m 644 "$unit" "$root/etc/systemd/system/$unit"
[ -z "$root" ] || exit 0

systemd-sysusers --inline 'u mlflow-iot - "mlflow-iot"'
systemctl daemon-reload
systemctl enable "$unit"
systemctl restart "$unit"
echo "Started. Its messages: journalctl --unit $unit"
