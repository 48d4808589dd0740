# Times all the stacks of a hung job of 32 ranks. Run it in namespaces of its own, which take the job with them.
ip link set lo up
mpicc.openmpi -g "$1" -o hang
: > log
mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader --mca mpi_yield_when_idle 1 -n 32 ./hang > log &
until grep -q hung log; do sleep 0.1; done
start=$(date +%s%N)
cqct stacks --all-threads --mpi $! | grep -q dawdle || exit
middle=$(date +%s%N)
for pid in $(pgrep -x hang); do gdb -nx -q -batch -p "$pid" -ex 'thread apply all bt' 2>&1; done > stacks
grep -q dawdle stacks && echo elapsed $((middle - start)) $(($(date +%s%N) - middle))
