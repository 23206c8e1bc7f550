#!/bin/sh
# Starts the add-on.
set -eu
cd @WORK@
# The working folder outlasts a rebuild, which may have dropped some files.
[ ! -f .shipped ] || xargs -0 rm -f -- <.shipped
(cd @FILES@/pipeline && find . -type f -print0) >.shipped
cp -R @FILES@/pipeline/. .

set -a
# shellcheck source=/dev/null
. @FILES@/environment
options=$(jq --raw-output '.environment[] | "\(.name)=\(.value | @sh)"' options.json)
eval "$options"
set +a

if [ "${MQTT_URL:-}" = @OWN_BROKER@ ]; then
    service=$(curl --silent --fail --header "Authorization: Bearer $SUPERVISOR_TOKEN" http://supervisor/services/mqtt) || {
        echo "error: Home Assistant has no MQTT broker; start the Mosquitto add-on, or set MQTT_URL in the options" >&2
        exit 1
    }
    MQTT_URL=$(printf %s "$service" |
        jq --raw-output '.data | "mqtt://\(.username | @uri):\(.password | @uri)@\(.host):\(.port)"')
fi

exec mlflow-iot @ARGUMENTS@
