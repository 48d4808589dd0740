// System V and POSIX objects that processes share, and keys. Each is private, or has lost its name before it is used.
#include "calls.h"
#include <linux/keyctl.h>
#include <mqueue.h>
#include <semaphore.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

static int id;
static struct { long type; char text[16]; } message;
static unsigned priority;

// attached_segment returns two pages that go away with their last mapping.
static char *attached_segment(void) {
	id = NEED(shmget(IPC_PRIVATE, 2 * PAGE, 0600));
	char *p = (char *)OK(shmat(id, 0, 0));
	OK(shmctl(id, IPC_RMID, 0));
	return p;
}

#define WITH_SEMAPHORES(name) \
	static void name(void); \
	CASE(name) { \
		id = NEED(semget(IPC_PRIVATE, 3, 0600)); \
		name(); \
		OK(semctl(id, 0, IPC_RMID)); \
	} \
	static void name(void)

#define WITH_QUEUE(name) \
	static void name(void); \
	CASE(name) { \
		id = NEED(msgget(IPC_PRIVATE, 0600)); \
		name(); \
		OK(msgctl(id, IPC_RMID, 0)); \
	} \
	static void name(void)

static void post_message(long type, const char *text) {
	typeof(message) m = {type};
	OK(msgsnd(id, &m, strlen(strcpy(m.text, text)), 0));
}

static mqd_t posix_queue(void) {
	char name[64];
	snprintf(name, sizeof name, "/%s", strrchr(directory, '/') + 1);
	mqd_t queue = NEED(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){.mq_maxmsg = 2, .mq_msgsize = 16}));
	OK(mq_unlink(name));
	return queue;
}

CASE(segment_attached_twice) {
	char *p = attached_segment();
	char *twin = (char *)OK(shmat(id, 0, SHM_RDONLY));
	p[PAGE] = 'x';
	EQ(peek(twin + PAGE), 'x');
	RAISES(SIGSEGV, twin[0] = 'x');
}
CASE(segment_is_detached) {
	char *p = attached_segment();
	OK(shmdt(p));
	RAISES(SIGSEGV, peek(p));
}
CASE(segment_replaces_a_mapping) {
	attached_segment()[0] = 's';
	char *p = private_pages(2);
	EQ(shmat(id, p, SHM_REMAP), p);
	EQ(p[0], 's');
}
CASE(segment_is_written_by_a_child) {
	char *p = attached_segment();
	EXITS(CHILD(strcpy(p, "child")), 0);
	SAME(p, "child");
}
CASE(segment_status) {
	static struct shmid_ds segment;
	static struct shminfo limits;
	static struct shm_info use;
	attached_segment();
	OK(shmctl(id, IPC_STAT, &segment));
	OK(shmctl(0, IPC_INFO, (void *)&limits));
	OK(shmctl(0, SHM_INFO, (void *)&use));
	CHECK(segment.shm_segsz == 2 * PAGE && limits.shmmni > 0 && use.used_ids > 0);
}
WITH_SEMAPHORES(semaphore_values) {
	static unsigned short values[3];
	OK(semctl(id, 0, SETALL, (unsigned short[]){1, 2, 3}));
	OK(semop(id, &(struct sembuf){2, 4}, 1));
	OK(semctl(id, 0, GETALL, values));
	EQ(values[2], 7);
	EQ(semctl(id, 1, GETVAL), 2);
}
WITH_SEMAPHORES(semaphore_status) {
	static struct semid_ds set;
	static struct seminfo limits;
	OK(semctl(id, 0, IPC_STAT, &set));
	OK(semctl(id, 0, IPC_INFO, &limits));
	CHECK(set.sem_nsems == 3 && limits.semvmx > 0);
}
WITH_SEMAPHORES(semaphore_waits) {
	pid_t child = ONCE_ASLEEP(OK(semctl(id, 0, SETVAL, 1)));
	OK(syscall(SYS_semop, id, &(struct sembuf){0, -1}, 1));
	EXITS(child, 0);
}
WITH_SEMAPHORES(semaphore_times_out) { FAILS(semtimedop(id, &(struct sembuf){0, -1}, 1, &(struct timespec){0, MS}), EAGAIN); }
WITH_SEMAPHORES(semaphore_is_interrupted) { INTERRUPTED(semop(id, &(struct sembuf){0, -1}, 1)); }
WITH_SEMAPHORES(semaphore_is_undone) {
	EXITS(CHILD(OK(semop(id, &(struct sembuf){0, 5, SEM_UNDO}, 1))), 0);
	EQ(semctl(id, 0, GETVAL), 0);
}
WITH_QUEUE(message_by_type) {
	post_message(1, "one");
	post_message(2, "second");
	EQ(msgrcv(id, &message, sizeof message.text, 2, 0), 6);
	EQ(message.type, 2);
	SAME(message.text, "second");
}
WITH_QUEUE(message_is_cut) {
	post_message(1, "hello");
	FAILS(msgrcv(id, &message, 2, 0, IPC_NOWAIT), E2BIG);
	EQ(msgrcv(id, &message, 2, 0, MSG_NOERROR), 2);
	SAME(message.text, "he\0");
}
WITH_QUEUE(message_is_awaited) {
	pid_t child = ONCE_ASLEEP(post_message(3, "late"));
	EQ(msgrcv(id, &message, sizeof message.text, 0, 0), 4);
	SAME(message.text, "late");
	EXITS(child, 0);
}
WITH_QUEUE(message_queue_status) {
	static struct msqid_ds queue;
	static struct msginfo limits;
	post_message(1, "one");
	OK(msgctl(id, IPC_STAT, &queue));
	OK(msgctl(id, IPC_INFO, (void *)&limits));
	CHECK(queue.msg_qnum == 1 && limits.msgmax > 0);
}
CASE(posix_queue_by_priority) {
	static struct mq_attr attributes;
	mqd_t queue = posix_queue();
	OK(mq_send(queue, "low", 3, 1));
	OK(mq_send(queue, "high", 4, 9));
	OK(mq_getattr(queue, &attributes));
	EQ(attributes.mq_curmsgs, 2);
	EQ(mq_receive(queue, buf, 16, &priority), 4);
	EQ(priority, 9);
}
CASE(posix_queue_times_out) { FAILS(mq_timedreceive(posix_queue(), buf, 16, 0, &(struct timespec){1}), ETIMEDOUT); }
CASE(posix_queue_is_awaited) {
	mqd_t queue = posix_queue();
	pid_t child = ONCE_ASLEEP(OK(mq_send(queue, "late", 4, 2)));
	EQ(mq_receive(queue, buf, 16, &priority), 4);
	SAME(buf, "late");
	EXITS(child, 0);
}
CASE(posix_queue_notifies) {
	mqd_t queue = posix_queue();
	count_signal(SIGUSR1);
	OK(mq_notify(queue, &(struct sigevent){{0}, SIGUSR1, SIGEV_SIGNAL}));
	OK(mq_send(queue, "x", 1, 0));
	EQ(last_info.si_code, SI_MESGQ);
}
CASE(posix_semaphore_between_processes) {
	sem_t *semaphore = (sem_t *)shared_pages(1);
	OK(sem_init(semaphore, 1, 0));
	pid_t child = ONCE_ASLEEP(OK(sem_post(semaphore)));
	OK(sem_wait(semaphore));
	EXITS(child, 0);
}
CASE(key_is_read_back) {
	long key = NEED(syscall(SYS_add_key, "user", "case", "value", 5, KEY_SPEC_PROCESS_KEYRING));
	EQ(syscall(SYS_keyctl, KEYCTL_READ, key, buf, 99), 5);
	SAME(buf, "value");
	OK(syscall(SYS_keyctl, KEYCTL_DESCRIBE, key, buf + 100, 99));
	SAME(buf + 100, "user;");
}
