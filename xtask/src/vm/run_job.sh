#!/bin/sh
# Runs the script `job` of this folder on the console, prints its status, and ends the guest.
export PATH="$PWD/bin:$PATH" PROCFREQ="$PWD/bin/procfreq" PROCFREQ_WORKLOAD="$PWD/bin/workload"
stty -onlcr cols 160 rows 50
sh job </dev/null
echo "guest-exit-status=$?"
# Setting the terminal waits until all output has left it.
stty onlcr
# QEMU takes a reboot as the end, and a kernel without PCI cannot power off.
reboot -f
