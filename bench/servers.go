package main

import (
	"bufio"
	"bytes"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A workload is a server's clients. It returns what is worth telling of their requests, and leaves the server ending.
type workload func() string

const socket = "socket"

// serve runs a server under a load. The cost is that of the command alone, and the elapsed time that of the load.
func serve(command, want string, clients workload) (cost, string) {
	check(os.RemoveAll(socket))
	check(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	var out bytes.Buffer
	cmd := exec.Command("sh", "-c", "exec env "+command)
	cmd.Stdout, cmd.Stderr = &out, &out
	check(cmd.Start())
	for !listening() {
		time.Sleep(10 * time.Millisecond)
	}
	start := time.Now()
	told := clients()
	elapsed := time.Since(start)
	if err := cmd.Wait(); !strings.Contains(out.String(), want) {
		log.Panicf("%s: %v; want %q in\n%s", command, err, want, &out)
	}
	c := costOf(cmd, out.String())
	c.elapsed = elapsed
	c.cpu += reapOrphans()
	return c, told
}

// reapOrphans returns the CPU time of the workers whose server was killed before it could wait for them.
func reapOrphans() (total time.Duration) {
	for {
		var used unix.Rusage
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, &used); pid <= 0 { // cqct has waited for them to end
			return total
		}
		total += time.Duration(used.Utime.Nano() + used.Stime.Nano())
	}
}

func listening() bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

// redisLoad has 50 clients store so many keys. A server that breaks its invariant is ended before they are.
func redisLoad(requests int) workload {
	return func() string {
		out, _ := exec.Command("redis-benchmark", "-s", socket, "--csv", "-n", fmt.Sprint(requests), "-r", "10000", "-t", "set").Output()
		_ = exec.Command("redis-cli", "-s", socket, "shutdown", "nosave").Run()
		_, row, _ := strings.Cut(string(out), `"SET"`)
		if fields := strings.Split(strings.ReplaceAll(row, `"`, ""), ","); len(fields) > 6 {
			return fmt.Sprintf("%s requests a second, 99%% within %s ms", fields[1], fields[6])
		}
		return ""
	}
}

// memcachedLoad has 48 clients store so many keys, and then asks for one that is missing, whose answer alone has five bytes.
func memcachedLoad(requests int) workload {
	const clients = 48
	return func() string {
		var all sync.WaitGroup
		for client := range clients {
			all.Go(func() {
				converse(requests/clients, '\n', func(i int) string { return fmt.Sprintf("set key%d-%d 0 0 5\r\nvalue\r\n", client, i%200) })
			})
		}
		all.Wait()
		converse(2, '\n', func(i int) string { return [2]string{"get missing\r\n", "shutdown\r\n"}[i] })
		return ""
	}
}

// nginx is its command. Its two workers share memory, and so take turns.
const nginx = "/usr/sbin/nginx -p . -e stderr -c nginx.conf"

const nginxSettings = `daemon off; pid nginx.pid; worker_processes 2; user root;
events {}
http { access_log /dev/null; sendfile on; keepalive_requests 1000000000; server { listen unix:socket; root .; } }
`

// nginxLoad has 48 clients fetch a file so many times, and then asks for one that is missing, whose answer alone is written in several pieces.
func nginxLoad(requests int) workload {
	const clients, end = 48, 0
	get := func(page, connection string) func(int) string {
		return func(int) string {
			return "GET /" + page + " HTTP/1.1\r\nHost: bench\r\nConnection: " + connection + "\r\n\r\n"
		}
	}
	check(os.WriteFile("nginx.conf", []byte(nginxSettings), 0o600))
	check(os.WriteFile("page", append(bytes.Repeat([]byte("text"), 750), end), 0o600))
	return func() string {
		var all sync.WaitGroup
		for range clients {
			all.Go(func() { converse(requests/clients, end, get("page", "keep-alive")) })
		}
		all.Wait()
		converse(1, end, get("missing", "close"))
		_ = exec.Command("sh", "-c", nginx+" -s stop").Run() // one that has broken its invariant has gone
		return ""
	}
}

// converse sends requests whose answers each end with some byte, until the server has gone.
func converse(count int, end byte, request func(int) string) {
	conn, err := net.Dial("unix", socket)
	check(err)
	answers := bufio.NewReader(conn)
	for i := 0; i < count && err == nil; i++ {
		if _, err = conn.Write([]byte(request(i))); err == nil {
			_, err = answers.ReadString(end)
		}
	}
	check(conn.Close())
}
