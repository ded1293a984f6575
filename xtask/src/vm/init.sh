#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of a guest: prepares the machine, runs /job, and reports on the second serial port.
set -eu

/bin/busybox mkdir -p /proc /sys /dev /etc /run /tmp /scratch /bad /extra
/bin/busybox --install -s /bin
export PATH=/extra:/usr/bin:/bin HOME=/scratch
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
port=/dev/${JOB_PORT:?}
exec </dev/null >"$port" 2>&1
stty -F "$port" -opost

finish() {
    echo "@@guest-status $?"
    stty -F "$port" -opost # Waits for the output to drain.
    reboot -f
}
trap finish EXIT

# Drives are numbered in no fixed order, and appear a little late.
drive() {
    for _ in $(seq 300); do
        for block in /sys/block/nvme*; do
            if read -r serial 2>/dev/null <"$block/device/serial" && [ "$serial" = "$1" ]; then
                echo "/dev/${block##*/}"
                return
            fi
        done
        sleep 0.1
    done
    echo "no drive named $1: the kernel needs NVMe, built in or as a module" >&2
    return 1
}

for module in /modules/*.ko; do
    if [ -e "$module" ]; then insmod "$module" || true; fi
done

# Busybox's shell would run its own applets in place of the full programs.
ln -sf /usr/bin/dash /bin/sh
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
printf '%s\n' root:x:0:0::/scratch:/bin/sh nobody:x:65534:65534::/:/bin/false >/etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >/etc/group
echo '127.0.0.1 localhost' >/etc/hosts
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
ip link set lo up

scratch=$(drive scratch)
swap=$(drive swap)
PAGESTALL_SPARE_DISKS="$(drive spare0) $(drive spare1)"
PAGESTALL_BTRFS_DISK=$(drive btrfs)
PAGESTALL_BAD_DISK=$(drive bad)
mount -t ext4 "$scratch" /scratch
chmod 1777 /scratch
mount -t ext4 -o ro "$PAGESTALL_BAD_DISK" /bad
mkswap "$swap" >/dev/null
swapon "$swap"

export PAGESTALL_SPARE_DISKS PAGESTALL_BTRFS_DISK PAGESTALL_BAD_DISK PAGESTALL_BAD_FILE=/bad/file
export PAGESTALL_GUEST=1 PAGESTALL_TEST_DIR=/scratch
export PAGESTALL_BIN=/usr/bin/pagestall PAGESTALL_WORKLOAD=/usr/bin/pagestall-workload
export DM_DISABLE_UDEV=1

cd /scratch
/bin/sh /job
