package browser

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cqct/cqct/internal/testbed"
)

// preferences have Firefox take any free port, and look up no names.
const preferences = `user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("dom.ipc.processPrelaunch.enabled", false);
`

// Firefox starts that browser for the length of a test.
func Firefox(t *testing.T) *Page {
	testbed.Need(t, "firefox-esr")
	f := &firefox{}
	p := &Page{t, f}
	// Not t.TempDir, which fails the test if a dying helper process writes one more file.
	profile, err := os.MkdirTemp("", "cqct-firefox")
	p.check(err)
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	p.check(os.WriteFile(filepath.Join(profile, "user.js"), []byte(preferences), 0o644))
	cmd := exec.Command("firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile, "--width", "1280", "--height", "940")
	cmd.Env = append(os.Environ(), "HOME="+profile)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.check(cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	p.check(f.connect(filepath.Join(profile, "MarionetteActivePort")))
	t.Cleanup(func() { _ = f.conn.Close() })
	p.check(f.call("WebDriver:NewSession", object{}, nil))
	return p
}

// A firefox speaks Marionette, which is WebDriver's commands as JSON, each after its length and a colon.
type firefox struct {
	conn   net.Conn
	in     *bufio.Reader
	lastID int
}

type object = map[string]any

func (f *firefox) connect(portFile string) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		port, err := os.ReadFile(portFile)
		if err == nil {
			f.conn, err = net.Dial("tcp", "127.0.0.1:"+strings.TrimSpace(string(port)))
		}
		if err == nil {
			f.in = bufio.NewReader(f.conn)
			return f.receive(&object{}) // its greeting
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("cannot reach Firefox: %w", err)
		}
	}
}

func (f *firefox) receive(message any) error {
	if err := f.conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	var size int
	if _, err := fmt.Fscanf(f.in, "%d:", &size); err != nil {
		return err
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(f.in, text); err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}

// call runs a command, and stores its value unless that is nil.
func (f *firefox) call(command string, parameters object, value any) error {
	f.lastID++
	text, err := json.Marshal([]any{0, f.lastID, command, parameters})
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(f.conn, "%d:%s", len(text), text); err != nil {
		return err
	}
	var failure struct{ Error, Message string }
	result := struct{ Value any }{value}
	if err := f.receive(&[]any{new(int), new(int), &failure, &result}); err != nil {
		return err
	}
	if failure.Error != "" {
		return fmt.Errorf("%s: %s: %s", command, failure.Error, failure.Message)
	}
	return nil
}

func (f *firefox) open(url string) error {
	return f.call("WebDriver:Navigate", object{"url": url}, nil)
}

func (f *firefox) eval(expression string) (text string, err error) {
	err = f.call("WebDriver:ExecuteScript", object{"script": "return " + expression}, &text)
	return text, err
}

func (f *firefox) perform(device string, actions []object) error {
	return f.call("WebDriver:PerformActions", object{"actions": []object{{"type": device, "id": device, "actions": actions}}}, nil)
}

func (f *firefox) click(x, y, times int) error {
	actions := []object{{"type": "pointerMove", "x": x, "y": y}}
	for range times {
		actions = append(actions, object{"type": "pointerDown", "button": 0}, object{"type": "pointerUp", "button": 0})
	}
	return f.perform("pointer", actions)
}

func (f *firefox) press(keys string) error {
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	return f.perform("key", actions)
}

func (f *firefox) resize(width, height int) error {
	return f.call("WebDriver:SetWindowRect", object{"width": width, "height": height}, nil)
}

func (f *firefox) screenshot() (png []byte, err error) {
	err = f.call("WebDriver:TakeScreenshot", object{"full": false}, &png)
	return png, err
}
