package attach

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A daemon inherits the surroundings of the run that starts it. It sheds what it can, and
// the rest is its confinement. Runs share an automatic daemon only if they would confine it alike.

// daemonLimits are the resource limits that can stop a daemon. Terminals differ in some hard
// limits, so all from "ample" up count as the same.
var daemonLimits = []struct {
	resource int
	ample    uint64
}{
	{unix.RLIMIT_AS, unix.RLIM_INFINITY},
	{unix.RLIMIT_CPU, unix.RLIM_INFINITY},
	{unix.RLIMIT_DATA, unix.RLIM_INFINITY},
	{unix.RLIMIT_FSIZE, unix.RLIM_INFINITY},
	{unix.RLIMIT_NOFILE, 1 << 18},
	{unix.RLIMIT_NPROC, 1 << 12},
}

// ShedLimits lifts the limits that a process may lift by itself, for the processes that the calling goroutine starts.
func ShedLimits() {
	runtime.LockOSThread()
	shedScheduling()
	for _, l := range daemonLimits {
		hard := hardLimit(l.resource)
		_ = unix.Setrlimit(l.resource, &unix.Rlimit{Cur: hard, Max: hard}) // Only a seccomp filter could refuse.
	}
	for _, name := range []string{"GOMAXPROCS", "GOMEMLIMIT", "GOGC"} {
		_ = os.Unsetenv(name)
	}
}

func hardLimit(resource int) uint64 {
	limit := unix.Rlimit{Max: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(resource, &limit)
	return limit.Max
}

// shedScheduling gives the calling thread every processor and normal priority, as far as
// it is allowed to. It returns what is left of a lower priority.
func shedScheduling() (nice int32, idle bool) {
	var all unix.CPUSet
	all.Fill()
	_ = unix.SchedSetaffinity(0, &all)
	attr, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		return 0, false
	}
	if unix.SchedSetAttr(0, &unix.SchedAttr{Nice: min(attr.Nice, 0)}, 0) == nil {
		return 0, false
	}
	_ = unix.SchedSetAttr(0, &unix.SchedAttr{Nice: attr.Nice}, 0)
	return max(attr.Nice, 0), attr.Policy == unix.SCHED_IDLE
}

// confinement describes what would hold a daemon that this process started. What cannot be read is left out.
func confinement() []string {
	var facts []string
	for _, kind := range []string{"mnt", "net", "pid", "time", "user"} {
		namespace, _ := os.Readlink("/proc/self/ns/" + kind)
		facts = append(facts, namespace)
	}
	var root unix.Stat_t
	_ = unix.Stat("/", &root)
	facts = append(facts, fmt.Sprint("root ", root.Dev, root.Ino))
	for _, l := range daemonLimits {
		facts = append(facts, fmt.Sprint("limit ", min(hardLimit(l.resource), l.ample)))
	}
	priority := make(chan string)
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, so that the run keeps its own priority.
		priority <- fmt.Sprint(shedScheduling())
	}()
	system := os.DirFS("/")
	return slices.Concat(facts, []string{<-priority}, restrictions(system), confiningCgroups(system))
}

// restrictions describes the security modules' hold on this process, and the capabilities that a daemon uses.
func restrictions(system fs.FS) []string {
	self := readStatus(system, "self")
	capabilities, _ := strconv.ParseUint(self["CapEff"], 16, 64)
	const used = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW | 1<<unix.CAP_SYS_PTRACE
	facts := []string{fmt.Sprint("capabilities ", capabilities&used), self.filters()}
	if label := readLine(system, "proc/self/attr/current"); !strings.Contains(label, "unconfined") {
		facts = append(facts, label)
	}
	// A filter cannot be read, so it is known by the ancestor that installed it.
	// If all of them have it, it is that of the container.
	for process := self; ; {
		parent := readStatus(system, process["PPid"])
		switch {
		case len(parent) == 0:
			return facts
		case parent.filters() != self.filters():
			return append(facts, "filtered since "+process["Pid"])
		}
		process = parent
	}
}

// processStatus holds the fields of /proc/PID/status.
type processStatus map[string]string

func readStatus(system fs.FS, pid string) processStatus {
	text, _ := fs.ReadFile(system, "proc/"+pid+"/status")
	status := processStatus{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.TrimSpace(value)
	}
	return status
}

// filters tells of seccomp. NoNewPrivs is the only trace that Landlock leaves.
func (s processStatus) filters() string {
	return s["Seccomp"] + " " + s["Seccomp_filters"] + " " + s["NoNewPrivs"]
}

func readLine(system fs.FS, name string) string {
	text, _ := fs.ReadFile(system, name)
	return strings.TrimSpace(string(text))
}

// confiningCgroups lists this process's cgroups that set a limit, or that may be killed as a whole.
func confiningCgroups(system fs.FS) (groups []string) {
	for line := range strings.Lines(readLine(system, "proc/self/cgroup")) {
		_, membership, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(membership, ":")
		tracksJobs := controllers == "" || controllers == "name=systemd" || controllers == "freezer"
		if tracksJobs && !holdsTerminal(group) {
			groups = append(groups, membership)
			continue
		}
		for ; len(group) > 1; group = path.Dir(group) {
			if setsLimit(system, path.Join("sys/fs/cgroup", controllers, group)) {
				groups = append(groups, controllers+":"+group)
				break
			}
		}
	}
	return groups
}

// holdsTerminal reports whether a cgroup is one that systemd makes for a login, a desktop
// application or a terminal's tab, and not for a service or for systemd-run.
func holdsTerminal(group string) bool {
	unit := path.Base(group)
	switch {
	case group == "/" || group == "/init.scope":
		return true
	case !strings.HasPrefix(group, "/user.slice/") || strings.HasPrefix(unit, "run-"):
		return false
	}
	return strings.HasSuffix(unit, ".scope") || strings.HasPrefix(unit, "app-")
}

// setsLimit knows the files of both versions of cgroups.
func setsLimit(system fs.FS, folder string) bool {
	// Version 1 spells "no limit" as a huge number, and systemd gives every unit a share of the machine's tasks.
	const huge, fewTasks = 1 << 60, 512
	for name, ample := range map[string]uint64{
		"memory.max": huge, "memory.high": huge, "memory.limit_in_bytes": huge,
		"cpu.max": huge, "cpu.cfs_quota_us": huge, "pids.max": fewTasks,
	} {
		word, _, _ := strings.Cut(readLine(system, folder+"/"+name), " ")
		limit, err := strconv.ParseUint(word, 10, 64)
		if err == nil && limit < ample {
			return true
		}
	}
	return readLine(system, folder+"/cpuset.cpus") != ""
}
