# Questions a hung job: ask.sh FLAG ID. The job's output is in log.
until grep -q hung log; do sleep 0.05; done
sleep 0.2
cqct "$1" "$2" -e 'target`epoch'
cqct stacks "$1" "$2" > stacks
head -1 stacks
cqct stacks --json "$1" "$2" | grep -o '^{"groups":\[{"members":\[7\]'
cqct triage "$1" "$2" | grep -m1 shows
cqct profile -F 999 -d 1s "$1" "$2" | grep -o '^\[7\] hottest in dawdle'
cqct stat -d 0.1 "$1" "$2" | grep -m1 -o 'of a CPU and up to'
cqct "$(dirname "$0")/ask.cqct" "$([ "$1" = --slurm ] && echo j)$2" || exit
until grep -q finished log; do sleep 0.05; done
echo finished
