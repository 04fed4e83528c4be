package attach

import (
	"fmt"
	"slices"
	"testing"
	"testing/fstest"
)

func machine(files map[string]string) fstest.MapFS {
	system := fstest.MapFS{}
	for name, text := range files {
		system[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return system
}

func TestOnlyCgroupsThatLimitOrKillConfine(t *testing.T) {
	const user = "/user.slice/user-1000.slice"
	const apps = user + "/user@1000.service/app.slice"
	for _, c := range []struct {
		membership, file, value string
		confined                bool
	}{
		{"0::/", "memory.max", "1000000", false},
		{"0::" + user + "/session-3.scope", user + "/session-3.scope/memory.max", "max", false},
		{"0::" + apps + "/vte-spawn-1.scope", apps + "/vte-spawn-1.scope/pids.max", "4915", false},
		{"0::" + apps + "/app-konsole@1.service", apps + "/cpu.max", "max 100000", false},
		{"4:memory:/a\n0::/", "memory/a/memory.limit_in_bytes", "9223372036854771712", false},
		{"3:cpu,cpuacct:/a\n0::/", "cpu,cpuacct/a/cpu.cfs_quota_us", "-1", false},

		{"0::" + apps + "/run-u7.scope", "cpu.max", "max", true},
		{"0::" + apps + "/build.service", "cpu.max", "max", true},
		{"0::/system.slice/slurmstepd.scope/job_7", "cpu.max", "max", true},
		{"0::" + apps + "/tab.scope", apps + "/tab.scope/pids.max", "20", true},
		{"0::" + apps + "/tab.scope", apps + "/cpu.max", "5000 100000", true},
		{"0::" + apps + "/tab.scope", apps + "/tab.scope/cpuset.cpus", "0", true},
		{"4:memory:/a/b\n0::/", "memory/a/memory.limit_in_bytes", "1000000", true},
	} {
		file := "sys/fs/cgroup/" + c.file
		if c.file[0] == '/' {
			file = "sys/fs/cgroup" + c.file
		}
		got := confiningCgroups(machine(map[string]string{"proc/self/cgroup": c.membership, file: c.value}))
		if (len(got) > 0) != c.confined {
			t.Errorf("%q with %s at %s is confined by %q", c.membership, c.file, c.value, got)
		}
	}
}

func TestFiltersAreKnownByWhoInstalledThem(t *testing.T) {
	status := func(pid, parent, filters int) string {
		return fmt.Sprintf("Pid:\t%d\nPPid:\t%d\nSeccomp:\t2\nSeccomp_filters:\t%d", pid, parent, filters)
	}
	childOf := func(parent, filters int) []string {
		return restrictions(machine(map[string]string{
			"proc/self/status": status(100+parent, parent, filters),
			"proc/1/status":    status(1, 0, 1),
			"proc/2/status":    status(2, 0, 1), // entered the container later
			"proc/3/status":    status(3, 1, 2),
			"proc/4/status":    status(4, 3, 2),
			"proc/5/status":    status(5, 1, 2),
		}))
	}
	for name, c := range map[string]struct {
		a, b  []string
		alike bool
	}{
		"two shells of a container": {childOf(1, 1), childOf(2, 1), true},
		"two runs in one sandbox":   {childOf(3, 2), childOf(4, 2), true},
		"two sandboxes":             {childOf(3, 2), childOf(5, 2), false},
		"inside and outside":        {childOf(3, 2), childOf(1, 1), false},
	} {
		if slices.Equal(c.a, c.b) != c.alike {
			t.Errorf("%s: got %q and %q", name, c.a, c.b)
		}
	}
}
