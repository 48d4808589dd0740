package cluster

import (
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cqct/cqct/internal/accounting"
)

// OpenShared opens a file to which all the ranks of our job append. Whichever comes first empties it of an earlier
// job's reports. They need not run at the same time, so the file itself must tell whose it is: it has been written
// since the job started on this node, or it bears the job's name, which another node's rank may have put there before that.
func OpenShared(path string) (*os.File, error) {
	const attribute = "user.cqct.job"
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	fd := int(f.Fd())
	_ = unix.Flock(fd, unix.LOCK_EX) // some file systems have no locks
	defer func() { _ = unix.Flock(fd, unix.LOCK_UN) }()
	job, mark := jobName(), make([]byte, 256)
	n, _ := unix.Fgetxattr(fd, attribute, mark) // or no attributes
	marked := job != "" && n > 0 && string(mark[:n]) == job
	_ = unix.Fsetxattr(fd, attribute, []byte(job), 0)
	info, err := f.Stat()
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 && !marked && info.ModTime().Before(jobStart()) {
		err = f.Truncate(0)
	}
	if err != nil {
		_ = f.Close() // nothing has been written
		return nil, err
	}
	return f, nil
}

// jobName returns what the launcher calls our job, or "".
func jobName() string {
	if name := os.Getenv("PMIX_NAMESPACE"); name != "" {
		return name
	}
	if step := os.Getenv("SLURM_STEP_ID"); step != "" {
		return os.Getenv("SLURM_JOB_ID") + "." + step
	}
	return ""
}

// jobStart returns when our nearest ancestor that is no part of a rank started: the launcher, or its daemon on this node.
func jobStart() time.Time {
	pid := os.Getpid()
	for {
		parent, _ := accounting.Parent(pid)
		if _, _, ranked := Rank(environment(pid)); !ranked || parent == 0 {
			return accounting.Started(pid)
		}
		pid = parent
	}
}
