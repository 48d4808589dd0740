// Pseudo-terminals and job control.
#include "calls.h"
#include <termios.h>

static int master, slave, value = -1;
static struct termios modes;

static void open_terminal(void) {
	master = NEED(posix_openpt(O_RDWR | O_NOCTTY));
	OK(unlockpt(master));
	slave = NEED(open(ptsname(master), O_RDWR | O_NOCTTY));
	OK(tcgetattr(slave, &modes));
}

static void make_raw(int when) {
	cfmakeraw(&modes);
	OK(tcsetattr(slave, when, &modes));
}

static void take_control(void) {
	OK(setsid());
	OK(ioctl(slave, TIOCSCTTY, 0));
}

static void await_signal(int sig) {
	block(sig);
	while (!caught[sig])
		sigsuspend(only(0));
}

CASE(isatty) {
	open_terminal();
	EQ(isatty(slave), 1);
	EQ(isatty(file_with("")), 0);
}
CASE(terminal_has_a_name) {
	open_terminal();
	OK(ioctl(master, TIOCGPTN, &value));
	EQ(ttyname_r(slave, buf, sizeof buf), 0);
	EQ(atoi(strrchr(buf, '/') + 1), value);
}
CASE(peer_is_opened) {
	open_terminal();
	put(NEED(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY)), "x");
	TAKE(master, "x");
}
CASE(line_is_edited) {
	open_terminal();
	put(master, "abx\177c\n");
	TAKE(slave, "abc\n");
}
CASE(end_of_input) {
	open_terminal();
	put(master, "\4");
	EQ(read(slave, buf, 9), 0);
}
CASE(raw_mode) {
	open_terminal();
	make_raw(TCSAFLUSH);
	put(master, "\3");
	TAKE(slave, "\3");
	OK(tcgetattr(slave, &modes));
	EQ(modes.c_lflag & ICANON, 0);
}
CASE(read_need_not_wait) {
	open_terminal();
	modes.c_lflag &= ~ICANON;
	modes.c_cc[VMIN] = 0;
	OK(tcsetattr(slave, TCSADRAIN, &modes));
	EQ(read(slave, buf, 9), 0);
}
CASE(modes_fill_only_the_kernels_structure) {
	open_terminal();
	char *p = before_guard(36);
	OK(ioctl(slave, TCGETS, p));
	EQ(*(tcflag_t *)p, modes.c_iflag);
}
CASE(modes_in_other_layouts) {
	open_terminal();
	OK(ioctl(slave, TCGETA, buf));
	OK(ioctl(slave, _IOC(_IOC_READ, 'T', 0x2a, 44), buf + 100)); // TCGETS2
	CHECK(memcmp(buf, buf + 100, 2) == 0);
}
CASE(window_size) {
	static struct winsize size;
	open_terminal();
	OK(ioctl(master, TIOCSWINSZ, &(struct winsize){24, 80}));
	OK(ioctl(slave, TIOCGWINSZ, &size));
	EQ(size.ws_col, 80);
}
CASE(queue_is_counted_and_flushed) {
	open_terminal();
	put(master, "abc\n");
	EQ(poll(&(struct pollfd){slave, POLLIN}, 1, -1), 1);
	OK(ioctl(slave, FIONREAD, &value));
	EQ(value, 4);
	OK(tcflush(slave, TCIFLUSH));
	OK(ioctl(slave, FIONREAD, &value));
	EQ(value, 0);
}
CASE(drain_and_flow) {
	open_terminal();
	OK(tcflow(slave, TCOOFF));
	OK(tcflow(slave, TCOON));
	OK(tcdrain(slave));
	OK(ioctl(slave, TIOCOUTQ, &value));
	EQ(value, 0);
}
CASE(packet_mode) {
	open_terminal();
	OK(ioctl(master, TIOCPKT, &(int){1}));
	put(slave, "x");
	TAKE(master, "\0x");
}
CASE(last_close_of_the_slave) {
	open_terminal();
	OK(close(slave));
	FAILS(read(master, buf, 1), EIO);
}
CASE(controlling_terminal) {
	open_terminal();
	EXITS(CHILD(take_control(); EQ(tcgetpgrp(slave), getpid()); EQ(tcgetsid(slave), getpid())), 0);
}
CASE(interrupt_key) {
	open_terminal();
	count_signal(SIGINT);
	EXITS(CHILD(take_control(); put(master, "\3"); await_signal(SIGINT); EQ(last_info.si_code, SI_KERNEL)), 0);
}
CASE(resize_signals) {
	open_terminal();
	count_signal(SIGWINCH);
	EXITS(CHILD(take_control(); OK(ioctl(master, TIOCSWINSZ, &(struct winsize){1, 2})); EQ(caught[SIGWINCH], 1)), 0);
}
CASE(hangup) {
	open_terminal();
	OK(pipe(ends));
	pid_t child = CHILD(OK(close(master)); take_control(); put(ends[1], "up"); pause());
	TAKE(ends[0], "up");
	OK(close(master));
	DIES(child, SIGHUP);
}

static void stop_a_background_reader(void) {
	take_control();
	pid_t reader = CHILD(OK(setpgid(0, 0)); read(slave, buf, 1));
	EQ(waitpid(reader, &status, WUNTRACED), reader);
	EQ(WSTOPSIG(status), SIGTTIN);
	OK(kill(reader, SIGKILL));
	DIES(reader, SIGKILL);
}
CASE(background_read_stops) {
	open_terminal();
	EXITS(CHILD(stop_a_background_reader()), 0);
}
