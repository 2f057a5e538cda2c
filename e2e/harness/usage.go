package harness

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/ratewatch/ratewatch/internal/testenv"
)

// Usage is what some processes have used, together. Reading it needs Linux.
type Usage struct {
	CPU      time.Duration // user and system, to the nearest 10 ms
	Resident int           // bytes
	Peak     int           // the most that was ever resident
}

// UsageOf reads the usage of running processes.
func UsageOf(t T, pids ...int) (usage Usage) {
	t.Helper()
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		must(t, err)
		stat, err := process.Stat()
		must(t, err)
		status, err := process.NewStatus()
		must(t, err)
		usage.CPU += time.Duration(stat.CPUTime() * float64(time.Second))
		usage.Resident += int(status.VmRSS)
		usage.Peak += int(status.VmHWM)
	}
	return usage
}

// Command is exec.Command behind a prefix, which may be empty.
func Command(prefix []string, program string, args ...string) *exec.Cmd {
	line := slices.Concat(prefix, []string{program}, args)
	return exec.Command(line[0], line[1:]...)
}

// OnCore is the prefix that keeps a command on one core, of those that this process was given.
func OnCore(t T, core int) []string {
	t.Helper()
	return []string{"taskset", "--cpu-list", cores(t)[core]}
}

// Pin keeps a running process on one core until the test ends. Processes that it starts inherit that.
func Pin(t T, pid, core int) {
	t.Helper()
	pin := func(list string) {
		testenv.Output(t, exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", list, strconv.Itoa(pid)))
	}
	pin(cores(t)[core])
	t.Cleanup(func() { pin(strings.Join(cores(t), ",")) })
}

// allowedCores is read before anything is pinned.
var allowedCores = func() (list []string) {
	self, _ := procfs.Self()
	if self.PID != 0 {
		status, _ := self.NewStatus()
		for _, core := range status.CpusAllowedList {
			list = append(list, strconv.FormatUint(core, 10))
		}
	}
	return list
}()

func cores(t T) []string {
	t.Helper()
	if len(allowedCores) < 2 {
		t.Fatalf("pinning needs Linux and two cores")
	}
	return allowedCores
}
