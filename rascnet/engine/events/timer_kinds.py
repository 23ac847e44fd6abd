"""The values of `Packet.kind` for events that are not packets. The order breaks some ties."""

(
    RESERVATION,
    PORT_FREE,
    PAUSE,
    NIC_FREE,
    RECEIVER_TIMER,
    WAKE_TIMER,
    DEADLINE_TIMER,
    NEXT_START,
    START,
    RELEASE,
    DELIVER_MESSAGES,
    RELEASE_MESSAGES,
    APPLICATION_TIMER,
    IDLE_TIMER,
    TRIM_NOTICE,
    DROP_NOTICE,
    DELIVERY_NOTICE,
    CANCEL,
    CREDIT,
) = range(3, 22)
