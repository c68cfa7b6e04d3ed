"""Copy to /etc/fail2ban/action.d/ and set `banaction = ratelimit.py` in a jail.

It writes the same lines as ratelimit.conf, but within fail2ban's own process. Without a shell for
each ban, a large jail is restored many times faster.
"""

import os

from fail2ban.server.action import ActionBase, _cmd_lock


class Action(ActionBase):
    _prolongable = True

    def __init__(self, jail, action_name, **options):
        super().__init__(jail, action_name)
        self.reload(**options)

    def reload(self, name=None, instance="default", spool=None, **_ports_and_chain):
        self.tag = f"f2b-{name or self._jail.name}"
        self.spool = spool or f"/var/lib/ratelimit/{instance}/spool"

    def clearAllParams(self):
        """Without this method, `fail2ban-client reload` flushes and removes the action."""

    def start(self):
        os.makedirs(os.path.dirname(self.spool), 0o700, exist_ok=True)
        os.makedirs(self.spool, 0o700, exist_ok=True)

    def stop(self):
        pass

    def ban(self, info):
        self._append(f"deny {info['ip']} {info['time']} {info['bantime']}")

    prolong = ban

    def unban(self, info):
        self._append(f"unset {info['ip']}")

    def flush(self):
        self._append("flush")
        return True

    def _append(self, command):
        # Opened for each line, because the daemon renames the file to read it. That is safe for
        # one writer at a time, so this takes the lock under which fail2ban runs shell actions.
        with _cmd_lock, open(f"{self.spool}/commands", "a", encoding="utf-8") as file:
            file.write(f"{command} {self.tag}\n")
