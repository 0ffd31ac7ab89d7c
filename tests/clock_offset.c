/* Preloaded into Redis, to set its wall clock back one second per byte of the file $CLOCK_FILE.
 * libfaketime can't do this: Debian's Redis 7.0 doesn't start under it. */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>

int gettimeofday(struct timeval *restrict result, void *restrict zone) {
    struct timespec now;
    struct stat clock_file;
    clock_gettime(CLOCK_REALTIME, &now);
    time_t offset_seconds = stat(getenv("CLOCK_FILE"), &clock_file) ? 0 : clock_file.st_size;
    result->tv_sec = now.tv_sec - offset_seconds;
    result->tv_usec = now.tv_nsec / 1000;
    return 0;
}

time_t time(time_t *result) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return result ? (*result = now.tv_sec) : now.tv_sec;
}
