//go:build platforms

// Package platforms_test runs rxed on other processors, distributions, C libraries and kernels.
package platforms_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// emulated bounds a command that runs under an emulator.
const emulated = 15 * time.Minute

// debian returns the folder of Debian 13 for an architecture, which the first run downloads.
func debian(t *testing.T, arch string) string {
	t.Helper()
	if arch == "amd64" {
		harness.NeedPrivilege(t)
	}
	return harness.InCheckout(t, "scripts/debian-root", arch)
}

// inDebian describes a command of root's in Debian 13, where the host's folder is /work and the checkout
// is /src. What it changes elsewhere ends with it.
func inDebian(t *testing.T, h *harness.Host, argv ...string) harness.Command {
	t.Helper()
	const enter = `mkdir -p layers; mount -t tmpfs layers layers; cd layers; mkdir lower upper scratch root
		mount --bind "$TREE" lower
		mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=scratch root root
		mkdir root/work root/src; mount --bind .. root/work; mount --bind -o ro "$CHECKOUT" root/src
		mount -t proc proc root/proc; mount --rbind /dev root/dev; mount --rbind /sys root/sys
		exec chroot root env -i -C /work PATH=/usr/bin:/usr/sbin HOME=/root "$@"`
	return h.Command("unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", enter, "sh").Args(argv...).
		Env("TREE="+debian(t, "amd64"), "CHECKOUT="+harness.Root(t)).Privileged().Timeout(emulated)
}

func copyScripts(t *testing.T, h *harness.Host) {
	t.Helper()
	for _, name := range []string{"package.sh", "traffic.sh"} {
		script, err := os.ReadFile(filepath.Join("testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		h.WriteFile(name, script)
	}
}

// preparePackage puts what package.sh needs, but for the verifier, in the host's folder.
func preparePackage(t *testing.T, h *harness.Host, arch string) {
	t.Helper()
	copyScripts(t, h)
	harness.InCheckout(t, "make", "--old-file=bin/rxed", "dist", "ARCHES="+arch, "DISTDIR="+h.Path("dist"))
}

// mustHaveMovedData checks the output of traffic.sh.
func mustHaveMovedData(t *testing.T, r harness.Result) {
	t.Helper()
	for _, name := range harness.DeviceNames() {
		r.MustContain("traffic on " + name + ": done")
	}
	r.MustHaveRightData()
}

func TestDebian13(t *testing.T) {
	h := harness.NewIsolated(t)
	preparePackage(t, h, "amd64")
	h.BuildVerifier()
	r := inDebian(t, h, "sh", "package.sh").Args(harness.DeviceNames()...).Result()
	mustHaveMovedData(t, r.MustSucceed().MustContain("linux/amd64", "package: done"))
}

func TestArm64Guest(t *testing.T) {
	h, guest := harness.New(t), debian(t, "arm64")
	preparePackage(t, h, "arm64")
	// rdma-core's headers are the same for every architecture.
	const prepare = `aarch64-linux-gnu-gcc -std=gnu11 -D_GNU_SOURCE= -O1 -idirafter /usr/include -o "$1/bin/verifier" \
			test/verifier/*.c "$0/libibverbs.so" -Wl,--allow-shlib-undefined
		install -D -m 755 test/platforms/testdata/init "$1/extra/init"
		cd "$1"; mkdir extra/work; cp -r bin dist *.sh extra/work
		(cat "$0/initrd"; cd extra; find . | cpio --quiet -o -H newc -R 0:0) >initrd
		cp "$0/vmlinuz" .`
	harness.InCheckout(t, "sh", "-ec", prepare, guest, h.Dir)
	commandLine := `console=ttyAMA0 quiet panic=-1 cryptomgr.notests DEVICES="` + strings.Join(harness.DeviceNames(), " ") + `"`
	r := h.Command("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a76", "-smp", "2", "-m", "1536",
		"-nic", "none", "-nographic", "-no-reboot", "-kernel", "vmlinuz", "-initrd", "initrd", "-append", commandLine).
		Timeout(emulated).Result()
	mustHaveMovedData(t, r.MustSucceed().MustContain("linux/arm64", "page size 16384", "package: done"))
}
