import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/** Four threads sleep 2 ms a round: inside a lock of the kind that is named, or after it. */
public class Locks {
    static final Object monitor = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static final AtomicLong rounds = new AtomicLong();

    static void round(String kind) throws InterruptedException {
        if (kind.equals("synchronized")) {
            synchronized (monitor) {
                Thread.sleep(2);
            }
        } else if (kind.equals("reentrant")) {
            lock.lock();
            Thread.sleep(2);
            lock.unlock();
        } else {
            Thread.sleep(2);
        }
        Thread.sleep(1);
    }

    public static void main(String[] words) throws Exception {
        for (int count = 0; count < 4; count++) {
            Thread thread = new Thread(() -> {
                try {
                    while (true) {
                        round(words[0]);
                        rounds.incrementAndGet();
                    }
                } catch (InterruptedException end) {
                    return;
                }
            });
            thread.setDaemon(true);
            thread.start();
        }
        long start = System.nanoTime();
        System.out.println("ready");
        System.in.read();
        System.out.println("speed " + rounds.get() * 1e9 / (System.nanoTime() - start));
    }
}
