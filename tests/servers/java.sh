# shellcheck shell=bash disable=SC2034
# How Kafka's programs are run. `install` fetches the jars.
source "$(dirname "$0")/cache.sh"

# The tests want a quick start. The benchmarks set OUTBOX_TEST_JAVA to what Kafka's own scripts use.
read -ra java_options <<<"${OUTBOX_TEST_JAVA:--Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
java=(java "${java_options[@]}" -XX:-UsePerfData -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -cp "$cache/jars/kafka/*")
