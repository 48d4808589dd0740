"""Four threads that compute, and so contend for the interpreter's lock."""
import threading

sums = []
workers = [threading.Thread(target=lambda: sums.append(sum(i * i for i in range(3000000)))) for _ in range(4)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
print("total", sum(sums))
