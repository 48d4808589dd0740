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
)

// A workload is a server's clients. It returns what is worth telling of their requests, and leaves the server ending.
type workload func() string

const socket = "socket"

// serve runs a server under a load. The cost is that of the command alone, and the elapsed time that of the load.
func serve(command, want string, clients workload) (cost, string) {
	check(os.RemoveAll(socket))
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
	return c, told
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
				converse(requests/clients, func(i int) string { return fmt.Sprintf("set key%d-%d 0 0 5\r\nvalue\r\n", client, i%200) })
			})
		}
		all.Wait()
		converse(2, func(i int) string { return [2]string{"get missing\r\n", "shutdown\r\n"}[i] })
		return ""
	}
}

// converse sends requests that each have an answer of one line, until the server has gone.
func converse(count int, request func(int) string) {
	conn, err := net.Dial("unix", socket)
	check(err)
	answers := bufio.NewReader(conn)
	for i := 0; i < count && err == nil; i++ {
		if _, err = conn.Write([]byte(request(i))); err == nil {
			_, err = answers.ReadString('\n')
		}
	}
	check(conn.Close())
}
