"""A server's main loop, which keeps every tenth session for ever."""

listeners = []


class Session:
    def __init__(self, number):
        self.headers = {"id": [number]}

    def notify(self):
        pass


def serve(number):
    session = Session(number)
    listeners.append(session.notify)
    if number % 10:
        listeners.pop()


for n in range(50000):
    serve(n)
